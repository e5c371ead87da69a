"""The program that runs in the box. It may use only the standard library, and little of that,
since every episode pays for its imports."""
