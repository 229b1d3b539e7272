CREATE TABLE t (id integer PRIMARY KEY, big bigint, price decimal(10, 2), n numeric, f float, s varchar(3), b blob,
                at datetime, flag boolean, whole, part, word, raw);
INSERT INTO t VALUES (1, 1, 1.99, 3, 1, 'longer than three', x'ff', '2024-01-02 03:04:05', 1, 1, 1.5, 'a', x'00');
-- sync
-- kinds t: big=integer, price=double, n=double, f=double, s=text, b=bytes
-- kinds t: at=text, flag=integer, whole=integer, part=double, word=text, raw=bytes
