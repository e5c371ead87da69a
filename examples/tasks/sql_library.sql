-- A model-written database for sql.yaml. Its books and readers are made up.
CREATE DATABASE library;
USE library;

CREATE TABLE book (id INT PRIMARY KEY, title VARCHAR(80) NOT NULL, year INT NOT NULL);
INSERT INTO book VALUES
  (1, 'Salt Roads', 1998),
  (2, 'A Winter Café', 2011),
  (3, 'Maps of Nowhere', 1974),
  (4, 'The Tin Orchard', 2020);

CREATE TABLE loan (book_id INT NOT NULL, reader VARCHAR(40) NOT NULL, returned DATE);
INSERT INTO loan VALUES
  (1, 'Ines', '2024-03-02'),
  (1, 'Omar', NULL),
  (2, 'Ines', NULL),
  (3, 'Ines', '2024-05-19'),
  (4, 'Wei', '2024-06-01');
