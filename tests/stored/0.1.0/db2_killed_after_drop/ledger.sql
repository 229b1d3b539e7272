BEGIN TRANSACTION;
CREATE TABLE _ddl_backlog (
	subscription VARCHAR(100) NOT NULL, 
	number BIGINT NOT NULL, 
	table_uid VARCHAR(32) NOT NULL, 
	doubt VARCHAR(20), 
	detail TEXT NOT NULL, 
	key_count BIGINT NOT NULL, 
	key_data BLOB, 
	PRIMARY KEY (subscription, number)
);
CREATE TABLE _ddl_events (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	subscription VARCHAR(100) NOT NULL, 
	table_uid VARCHAR(32), 
	at DOUBLE NOT NULL, 
	event TEXT NOT NULL
);
INSERT INTO "_ddl_events" VALUES(1,'stored','8155a6441cb946f8bae007f6b5898ab2',1798735327.20631,'{"table":"main.people","kind":"create_table","message":"Table main.people joined the subscription.","severity":"info","code":null,"actor":"system","at":"2026-12-31T16:42:07.206310Z","id":null}');
INSERT INTO "_ddl_events" VALUES(2,'stored','8155a6441cb946f8bae007f6b5898ab2',1.79873532748373794556e+09,'{"table":"main.people","kind":"loaded","message":"Loaded 1 rows into public.people, with 1 statement in 0.20 s. This is its first load.","severity":"info","code":null,"actor":"system","at":"2026-12-31T16:42:07.483738Z","id":null}');
INSERT INTO "_ddl_events" VALUES(3,'stored','8155a6441cb946f8bae007f6b5898ab2',1.79873532748392295837e+09,'{"table":"main.people","kind":"state","message":"Now active.","severity":"info","code":null,"actor":"system","at":"2026-12-31T16:42:07.483923Z","id":null}');
INSERT INTO "_ddl_events" VALUES(4,'stored','8155a6441cb946f8bae007f6b5898ab2',1.79873532770241093636e+09,'{"table":"main.people","kind":"change_key","message":"The key changed from (id) to (id, pin), in main.people.","severity":"info","code":null,"actor":"system","at":"2026-12-31T16:42:07.702411Z","id":null}');
INSERT INTO "_ddl_events" VALUES(5,'stored','8155a6441cb946f8bae007f6b5898ab2',1.79873532770831799507e+09,'{"table":"main.people","kind":"subscription_change","message":"Column pin is now to be VARCHAR(1000) in the target, in main.people.","severity":"info","code":null,"actor":"system","at":"2026-12-31T16:42:07.708318Z","id":null}');
CREATE TABLE _ddl_ledger_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT _ddl_ledger_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "_ddl_ledger_version" VALUES('0001');
CREATE TABLE _ddl_load_ranges (
	load_id VARCHAR(32) NOT NULL, 
	number INTEGER NOT NULL, 
	subscription VARCHAR(100) NOT NULL, 
	table_uid VARCHAR(32) NOT NULL, 
	done_at DOUBLE, 
	result TEXT, 
	PRIMARY KEY (load_id, number)
);
CREATE TABLE _ddl_requests (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	subscription VARCHAR(100) NOT NULL, 
	request TEXT NOT NULL
);
CREATE TABLE _ddl_samples (
	id INTEGER NOT NULL, 
	subscription VARCHAR(100) NOT NULL, 
	table_uid VARCHAR(32) NOT NULL, 
	at DOUBLE NOT NULL, 
	row_count BIGINT NOT NULL, 
	lag DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "_ddl_samples" VALUES(1,'stored','8155a6441cb946f8bae007f6b5898ab2',1.79873532748398089409e+09,1,NULL);
CREATE TABLE _ddl_schema_versions (
	id INTEGER NOT NULL, 
	subscription VARCHAR(100) NOT NULL, 
	table_uid VARCHAR(32) NOT NULL, 
	at DOUBLE NOT NULL, 
	superseded_at DOUBLE, 
	version TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "_ddl_schema_versions" VALUES(1,'stored','8155a6441cb946f8bae007f6b5898ab2',1.79873532746418094635e+09,NULL,'{"number":1,"table":{"id":"people","schema":"main","name":"people","columns":[{"id":"id","name":"id","type":{"kind":"integer","size":64,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":false,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":null},{"id":"old","name":"old","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":true,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":null},{"id":"pin","name":"pin","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":true,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":null}],"key":["id"],"logged":[],"comment":null,"constraints":[],"wildcard":true,"unlogged":null,"facts":{},"part_of":null},"changes":["table main.people joined the subscription"],"statements":["CREATE TABLE \"public\".\"people\" (\n\t\"id\" BIGINT NOT NULL, \n\t\"old\" CLOB(1G), \n\t\"pin\" CLOB(1G), \n\tPRIMARY KEY (\"id\")\n)"],"at":"2026-12-31T16:42:07.464181Z"}');
CREATE TABLE _ddl_subscriptions (
	name VARCHAR(100) NOT NULL, 
	holder VARCHAR(32) NOT NULL, 
	header TEXT NOT NULL, 
	notified BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "_ddl_subscriptions" VALUES('stored','51eaeefa3c9e455e9bae2b449344808e','{"definition":{"name":"stored","source_conn_id":"@world@_source","target_conn_id":"@world@_target","tables":["main.*"],"exclude":[],"target_schema":"public","policy":{"mode":null,"add":null,"modify":null,"rename":null,"drop":null,"incompatible":null,"unfit":null,"auto_reload_max_rows":null,"restrictions":null},"overrides":{"main.people":{"exclude_columns":[],"policy":{"mode":null,"add":null,"modify":null,"rename":null,"drop":null,"incompatible":null,"unfit":null,"auto_reload_max_rows":null,"restrictions":null},"target_name":null,"column_names":{},"key":["id","pin"],"types":{},"partition_by":[],"capture":null}},"capture":null,"publication":null,"existing":"error","schema_archive_dir":null,"max_lag":"PT1H","max_parallel_reads":4},"position":null,"last_batch":0,"surveyed":true,"patrolled":"","litter":[],"cycled_at":"2026-12-31T16:42:07.517646Z","retained_bytes":null,"unsurveyed":{},"one_database":false,"asides":[]}',0);
CREATE TABLE _ddl_tables (
	uid VARCHAR(32) NOT NULL, 
	subscription VARCHAR(100) NOT NULL, 
	synced_at DOUBLE, 
	changed_at DOUBLE, 
	status TEXT, 
	record TEXT NOT NULL, 
	PRIMARY KEY (uid)
);
INSERT INTO "_ddl_tables" VALUES('8155a6441cb946f8bae007f6b5898ab2','stored',1.79873532708074593544e+09,1.79873532748438358307e+09,'{"table":"main.people","state":"active","cause":"","next_step":"","target":"public.people","synced_at":null,"moved_at":"2026-12-31T16:42:07.483911Z","ranges_done":0,"ranges":0}','{"name":"main.people","uid":"8155a6441cb946f8bae007f6b5898ab2","state":"active","cause":"","next_step":"","moved_at":"2026-12-31T16:42:07.483911Z","former_names":[],"hidden":false,"pattern":false,"seen":{"id":"people","schema":"main","name":"people","columns":[{"id":"id","name":"id","type":{"kind":"integer","size":64,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":false,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":"INTEGER"},{"id":"old","name":"old","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":true,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":"TEXT"},{"id":"pin","name":"pin","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":true,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":"TEXT"}],"key":["id","pin"],"logged":[],"comment":null,"constraints":[],"wildcard":true,"unlogged":null,"facts":{"classes":{"id":["INTEGER","int"],"old":["TEXT","str"],"pin":["TEXT","str"]},"digest":"d0202ea963c96852739a7fe3a5627e1f","rows":1,"bytes":23},"part_of":null},"lineage":{"options":"main.people","pinned":{"id":["id"],"pin":["pin"]},"excluded_by":null,"suspects":[],"later":[],"inherited":[],"excluded_as":[]},"followed_by":"compare","stamp":{"subscription":"stored","table_uid":"8155a6441cb946f8bae007f6b5898ab2","token":"1873508ca18d49959b4257b34880d626","parent":null,"batch":0,"source":{"id":"people","schema":"main","name":"people","columns":[{"id":"id","name":"id","type":{"kind":"integer","size":64,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":false,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":null},{"id":"old","name":"old","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":true,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":null},{"id":"pin","name":"pin","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":null},"nullable":true,"comment":null,"traits":[],"fill":null,"fill_known":false,"changed_in":null,"declared":null}],"key":["id"],"logged":[],"comment":null,"constraints":[],"wildcard":true,"unlogged":null,"facts":{},"part_of":null},"layout":{"place":{"schema":"public","name":"people"},"slots":[{"id":1,"field_id":1,"name":"id","type":{"kind":"integer","size":64,"scale":null,"padded":false,"dialect":null,"native":"BIGINT"},"nullable":false,"comment":null,"source":"id","foreign":false},{"id":2,"field_id":2,"name":"old","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":"CLOB(1G)"},"nullable":true,"comment":null,"source":"old","foreign":false},{"id":3,"field_id":3,"name":"pin","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":"CLOB(1G)"},"nullable":true,"comment":null,"source":"pin","foreign":false}],"key":[1],"comment":null,"constraints":[],"last_id":3,"partition":[],"key_name":null},"lineage":{"options":null,"pinned":{},"excluded_by":null,"suspects":[],"later":[],"inherited":[],"excluded_as":[]},"excluded":[],"version":1,"loaded_version":1,"asides":[],"format":1,"spent":[],"lossy":null,"database":"@folder@/@world@_source.db"},"writing":{"schema":"public","name":"people"},"decided_under":"71b864fa6996b5a5","load":null,"plan":{"table":"main.people","action":"reload","cause":"The target cannot promote pin from CLOB(1G) to VARCHAR(1000); the key changed.","next_step":"","changes":[{"kind":"change_key","text":"the key changed from (id) to (id, pin)","column":null,"on_key":true,"traits":[],"transaction":null},{"kind":"subscription_change","text":"column pin is now to be VARCHAR(1000) in the target","column":null,"on_key":false,"traits":[],"transaction":null}],"statements":["CREATE TABLE \"public\".\"_ddl_copy_c9022680f888674e\" (\n\t\"id\" BIGINT NOT NULL, \n\t\"old\" CLOB(1G), \n\t\"pin\" VARCHAR(1000) NOT NULL, \n\tPRIMARY KEY (\"id\", \"pin\")\n)","DROP TABLE \"public\".\"people\"","CREATE TABLE \"public\".\"people\" (\n\t\"id\" BIGINT NOT NULL, \n\t\"old\" CLOB(1G), \n\t\"pin\" VARCHAR(1000) NOT NULL, \n\tPRIMARY KEY (\"id\", \"pin\")\n)","DROP TABLE \"public\".\"_ddl_copy_c9022680f888674e\""],"reshape":{"before":{"place":{"schema":"public","name":"people"},"slots":[{"id":1,"field_id":1,"name":"id","type":{"kind":"integer","size":64,"scale":null,"padded":false,"dialect":null,"native":"BIGINT"},"nullable":false,"comment":null,"source":"id","foreign":false},{"id":2,"field_id":2,"name":"old","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":"CLOB(1G)"},"nullable":true,"comment":null,"source":"old","foreign":false},{"id":3,"field_id":3,"name":"pin","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":"CLOB(1G)"},"nullable":true,"comment":null,"source":"pin","foreign":false}],"key":[1],"comment":null,"constraints":[],"last_id":3,"partition":[],"key_name":null},"after":{"place":{"schema":"public","name":"people"},"slots":[{"id":1,"field_id":1,"name":"id","type":{"kind":"integer","size":64,"scale":null,"padded":false,"dialect":null,"native":"BIGINT"},"nullable":false,"comment":null,"source":"id","foreign":false},{"id":2,"field_id":2,"name":"old","type":{"kind":"text","size":null,"scale":null,"padded":false,"dialect":null,"native":"CLOB(1G)"},"nullable":true,"comment":null,"source":"old","foreign":false},{"id":3,"field_id":4,"name":"pin","type":{"kind":"text","size":250,"scale":null,"padded":false,"dialect":null,"native":"VARCHAR(1000)"},"nullable":true,"comment":null,"source":"pin","foreign":false}],"key":[1,3],"comment":null,"constraints":[],"last_id":4,"partition":[],"key_name":null},"fills":{},"aside":null,"clear":true,"fixed":false,"asides":[],"written":[],"appended":[],"written_in":""},"reread":true,"spent":[],"notes":[]},"announced":["the key changed from (id) to (id, pin)","column pin is now to be VARCHAR(1000) in the target"],"paused":false,"approved":null,"released":false,"divergence":"","verified_at":null,"marked":null}');
CREATE INDEX ix__ddl_tables_subscription ON _ddl_tables (subscription);
CREATE INDEX _ddl_events_by_time ON _ddl_events (subscription, at);
CREATE INDEX ix__ddl_schema_versions_table_uid ON _ddl_schema_versions (table_uid);
CREATE INDEX ix__ddl_samples_table_uid ON _ddl_samples (table_uid);
CREATE INDEX _ddl_samples_by_time ON _ddl_samples (subscription, at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('_ddl_events',5);
COMMIT;
