PRAGMA journal_mode = WAL;
CREATE TABLE "Pay Runs" ("Id" integer PRIMARY KEY, "select" int, "a%b" int, "say ""hi""" text, ":x ?" int, rowid text);
INSERT INTO "Pay Runs" VALUES (1, 1, 1, 'hi', 1, 'mine');
-- sync
UPDATE "Pay Runs" SET "select" = 2;
-- sync
-- rows Pay Runs(Id, select, a%b, rowid): (1, 2, 1, 'mine')
