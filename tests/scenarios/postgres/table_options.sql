-- subscribe target_schema="copy", overrides={"public.users": TableOptions(target_name="people", exclude_columns=["hash"], column_names={"id": "person_id"}, types={"age": "text"})}
CREATE TABLE users (id int PRIMARY KEY, hash text, age int);
INSERT INTO users VALUES (1, 'secret', 30), (2, 'secret', 40);
-- sync
-- tables people
UPDATE users SET age = 31 WHERE id = 1; DELETE FROM users WHERE id = 2;
-- sync
-- no-reload
-- columns people: person_id, age
-- rows people(person_id, age): (1, '31')
