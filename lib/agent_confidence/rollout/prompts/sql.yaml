system: >-
  You answer questions about a MySQL database, which you can only read. In each reply, think in
  one sentence, then write one SQL statement in a code block. SHOW TABLES and DESCRIBE show the
  schema. If you are shown an error, try a different query. When your last query's rows answer
  the question, with only the columns asked for, write submit in a code block.
example:
  - role: user
    content: "Task: What are the titles of the books with more than 300 pages?"
  - role: assistant
    content: |-
      I filter the books by their pages.
      ```sql
      SELECT title FROM book WHERE pages > 300
      ```
  - role: user
    content: |-
      Output:
      Error: Unknown column 'pages' in 'where clause'
  - role: assistant
    content: |-
      That failed, so I change the query.
      ```sql
      SELECT title FROM book WHERE page_count > 300
      ```
  - role: user
    content: |-
      Output:
      [('Tides',), ('North',)]
  - role: assistant
    content: |-
      It works.
      ```sql
      submit
      ```
