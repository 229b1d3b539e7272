-- configure range_megabytes=0.02
CREATE TABLE numbered (id integer PRIMARY KEY, v int);
CREATE TABLE paired (a text, b int, PRIMARY KEY (a, b)) WITHOUT ROWID;
CREATE TABLE keyless (v int);
WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 5000) INSERT INTO numbered SELECT n * n, n FROM s;
INSERT INTO paired SELECT 'k' || (v % 3), v FROM numbered; INSERT INTO keyless SELECT v % 7 FROM numbered;
-- Only the last range shows that the column is not all integers.
UPDATE numbered SET v = 'last' WHERE v = 5000;
-- sync
-- kinds numbered: v=text
DELETE FROM numbered WHERE id % 2 = 0; UPDATE paired SET b = -b WHERE a = 'k1'; DELETE FROM keyless WHERE rowid < 9;
-- sync
