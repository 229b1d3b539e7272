CREATE TABLE "Pay Runs" ("Id" int PRIMARY KEY, "select" int, "a%b" int, "say ""hi""" text, "é.ü" int, ":x ?" int);
CREATE TABLE "order" ("k[text]:" text PRIMARY KEY, U&"two\000Alines" int);
CREATE TABLE U&"it's\000A""odd"": INSERT: 100%" (id int PRIMARY KEY);
INSERT INTO "Pay Runs" VALUES (1, 1, 1, 'hi', 1, 1); INSERT INTO "order" VALUES ('a', 1), ('b', 2);
INSERT INTO U&"it's\000A""odd"": INSERT: 100%" VALUES (1);
-- sync
UPDATE "Pay Runs" SET "select" = 2; DELETE FROM "order" WHERE "k[text]:" = 'a';
UPDATE U&"it's\000A""odd"": INSERT: 100%" SET id = 2;
-- sync
-- no-reload
-- rows Pay Runs(Id, select, a%b): (1, 2, 1)
ALTER TABLE "Pay Runs" RENAME "a%b" TO "%s %(x)s"; ALTER TABLE "Pay Runs" ADD "from" text DEFAULT '%s :x';
ALTER TABLE "Pay Runs" DROP "say ""hi"""; UPDATE "Pay Runs" SET "select" = 3;
-- sync
-- rows Pay Runs(select, say "hi"): (3, 'hi')
