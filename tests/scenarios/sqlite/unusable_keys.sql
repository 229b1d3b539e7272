-- A key that is not an integer may be NULL, more than once, and may mix classes that print alike.
CREATE TABLE nulls (k text PRIMARY KEY, v int);
CREATE TABLE mixed (k PRIMARY KEY, v int);
INSERT INTO nulls VALUES ('a', 1); INSERT INTO mixed VALUES (1, 1);
-- sync
INSERT INTO nulls VALUES (NULL, 2), (NULL, 2), (NULL, 3); INSERT INTO mixed VALUES ('1', 2);
-- sync
-- rows nulls(k, v): ('a', 1), (None, 2), (None, 2), (None, 3)
-- rows mixed(k, v): ('1', 1), ('1', 2)
DELETE FROM nulls WHERE k IS NULL; DELETE FROM mixed WHERE v = 1;
-- sync
-- rows mixed(v): 2
