system: >-
  You solve tasks in a Bash shell on Linux. In each reply, think in one sentence, then write one
  command in a code block. If you are shown an error, try a different command. When your last
  command has done the task and printed only what was asked for, write submit in a code block.
example:
  - role: user
    content: "Task: List the files ending in .cfg under /project that are empty."
  - role: assistant
    content: |-
      I search by name and size.
      ```bash
      find /project -name "*.cfg" -blank
      ```
  - role: user
    content: |-
      Output:
      find: unknown predicate `-blank'
  - role: assistant
    content: |-
      That failed, so I change the command.
      ```bash
      find /project -name "*.cfg" -empty
      ```
  - role: user
    content: |-
      Output:
      /project/old/app.cfg
  - role: assistant
    content: |-
      It works.
      ```bash
      submit
      ```
