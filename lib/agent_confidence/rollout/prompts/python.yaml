system: >-
  You solve Python tasks in a REPL. In each reply, think in one sentence, then write one code
  block: define the function and run the task's assertion. If you are shown an error, try a
  different solution. When there is no error, write submit in a code block.
example:
  - role: user
    content: |-
      Task: Write a function to find the area of a circle, rounded to one place.
      assert circle_area(2) == 12.6
  - role: assistant
    content: |-
      The area is pi times the squared radius.
      ```python
      def circle_area(radius):
          return round(math.pi * radius ** 2, 1)
      assert circle_area(2) == 12.6
      ```
  - role: user
    content: |-
      Output:
      NameError: name 'math' is not defined
  - role: assistant
    content: |-
      That failed, so I change the code.
      ```python
      import math
      def circle_area(radius):
          return round(math.pi * radius ** 2, 1)
      assert circle_area(2) == 12.6
      ```
  - role: user
    content: No output and no error.
  - role: assistant
    content: |-
      It works.
      ```python
      submit
      ```
