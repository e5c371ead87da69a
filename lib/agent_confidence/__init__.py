"""Does an LLM agent know whether it succeeded?"""
