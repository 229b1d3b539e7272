"""Edge values of every PostgreSQL type, as the text that the type's input function takes."""

SETUP = """
    CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION cube;
    CREATE EXTENSION isn;
    CREATE TYPE mood AS ENUM ('fine', '', 'it''s "odd", this', 'NULL');
    CREATE TYPE place AS (city text, floors int[], air mood);
    CREATE TYPE floatrange AS RANGE (subtype = float8);
    CREATE DOMAIN price AS numeric(8, 2) CHECK (VALUE >= 0);
    CREATE DOMAIN small_price AS price CHECK (VALUE < 100);
    CREATE DOMAIN numbers AS int[];
    CREATE DOMAIN feeling AS mood;
"""

TEXTS = ["", " padded ", "NULL", "\\N", "\\.", 'a,"b"\t\\', "one\r\ntwo\n\\.\n", "é😀\ufeff", "\ufeffmark", "NaN"]
DAYS = ["2024-02-29", "1969-12-31", "0001-01-01", "0001-12-31 BC", "4713-01-01 BC", "9999-12-31", "10000-01-01"]
INSTANTS = [
    "2024-02-29 23:59:59.999999",
    "1969-12-31 23:59:59.5",
    "1582-10-10 00:00:00",
    "0044-03-15 12:00:00.000001 BC",
    "9999-12-31 23:59:59.999999",
    "200000-01-01 01:02:03",
]
FLOATS = ["0", "0.1", "-1.5", "NaN", "Infinity", "-Infinity"]

#: Group, then type, then values. Each group is one table.
SAMPLES = {
    "numbers": {
        "boolean": ["t", "f"],
        "smallint": ["0", "-32768", "32767"],
        "integer": ["0", "-2147483648", "2147483647"],
        "bigint": ["9007199254740993", "-9223372036854775808", "9223372036854775807"],
        "real": [*FLOATS, "3.4028235e38", "1e-45", "16777216"],
        "double precision": [*FLOATS, "1.7976931348623157e308", "5e-324", "0.30000000000000004"],
        "numeric": ["0.12345678901234567890123456789", "1e40", "NaN", "Infinity", "-Infinity", "1.500", "-1e-30"],
        "numeric(12,2)": ["0", "-0.01", "9999999999.99"],
        "numeric(5,0)": ["-99999", "7"],
        "numeric(38,0)": ["9" * 38, "-" + "9" * 38],
        "numeric(38,38)": ["0." + "9" * 38, "1e-38", "0"],
        "numeric(39,1)": ["9" * 38 + ".9", "NaN"],
        "numeric(3,-2)": ["12300", "0"],
        "numeric(2,5)": ["0.00012"],
        "money": ["0", "-92233720368547758.08", "1234.5"],
    },
    "strings": {
        "text": [*TEXTS, "long " * 300_000],
        "character varying(20)": TEXTS,
        "character(5)": ["", "a", " a b"],
        "bpchar": ["a  ", "b"],
        '"char"': ["a", "", "\\377"],
        "name": ["", "a name"],
        "bytea": ["", "\\x00", "\\x5c4e", "\\x" + bytes(range(256)).hex()],
        "uuid": ["00000000-0000-0000-0000-000000000000", "FFFFFFFF-0000-4000-8000-0123456789AB"],
        "bit(3)": ["000", "101"],
        "bit varying(9)": ["", "0", "000000001"],
    },
    "times": {
        "date": [*DAYS, "5874897-12-31"],
        "time without time zone": ["00:00", "23:59:59.999999", "12:00:00.5"],
        "time with time zone": ["00:00+15:59", "24:00-03", "12:00:00.25+05:45"],
        "timestamp without time zone": INSTANTS,
        "timestamp(0) without time zone": ["2024-01-01 00:00:00.6"],
        "timestamp with time zone": [*INSTANTS, "2024-06-01 00:30+05:45", "1800-01-01 00:00 Europe/Oslo"],
        "interval": ["0", "1 year -2 mons 3 days -04:05:06.789", "-1 day +1 hour", "178000000 years", "25 hours"],
        "interval year to month": ["-14 months"],
    },
    "documents": {
        "json": ['{"a": 1,  "a": 2}', "null", '"\\u0000"', " [1.0,\n 1e400] "],
        "jsonb": ['{"b": [], "a": {"é": "\\"\\n"}}', "null", '""', "12345678901234567890.10"],
        "jsonpath": ['$.a[*] ? (@ > 1 && @.b == "c")'],
        "xml": ["<a b='1'>é &amp;\n</a>", "", "bare text"],
        "tsvector": ["", "fat:2A 'it''s':3"],
        "tsquery": ["fat & !(rat | cat:*)", "a <2> b", ""],
    },
    "shapes_and_addresses": {
        "point": ["(0.30000000000000004,-1e300)", "(NaN,Infinity)"],
        "line": ["{1,-1,0}"],
        "lseg": ["[(0,0),(1,1)]"],
        "box": ["(1,1),(0,0)"],
        "path": ["[(0,0),(1,1)]", "((0,0),(1,1),(2,0))"],
        "polygon": ["((0,0),(1,1),(2,0))"],
        "circle": ["<(0,0),1.5>"],
        "inet": ["10.0.0.1", "10.0.0.1/8", "::ffff:1.2.3.4"],
        "cidr": ["10.0.0.1/32", "2001:db8::/32"],
        "macaddr": ["08-00-2B-01-02-03"],
        "macaddr8": ["08:00:2b:01:02:03:04:05"],
    },
    "ranges": {
        "int4range": ["empty", "[1,5]", "(,)"],
        "int8range": ["[9007199254740993,)"],
        "numrange": ["(1.10,2.200]"],
        "daterange": ["[2024-01-02,infinity)"],
        "tsrange": ["[2024-01-02 03:04,)"],
        "tstzrange": ["[-infinity,2024-01-02 03:04+02]"],
        "int4multirange": ["{}", "{[1,2),[5,9)}"],
        "int8multirange": ["{(,0)}"],
        "nummultirange": ["{[1.0,2]}"],
        "datemultirange": ["{[2024-01-02,2024-02-01)}"],
        "tsmultirange": ["{[2024-01-02,)}"],
        "tstzmultirange": ["{[2024-01-02 00:00+02,)}"],
    },
    "system": {
        "oid": ["0", "4294967295"],
        "xid": ["4294967295"],
        "xid8": ["18446744073709551615"],
        "cid": ["7"],
        "tid": ["(4294967295,65535)"],
        "pg_lsn": ["FFFFFFFF/0"],
        "pg_snapshot": ["10:20:10,14"],
        "txid_snapshot": ["10:20:"],
        "int2vector": ["1 2"],
        "oidvector": ["1 2"],
        "refcursor": ["a cursor"],
    },
    "references": {
        "aclitem": ["postgres=r/postgres"],
        "regclass": ["pg_class", "public.place"],
        "regcollation": ['"C"'],
        "regconfig": ["english"],
        "regdictionary": ["simple"],
        "regnamespace": ["public"],
        "regoper": ["||/"],
        "regoperator": ["+(integer,integer)"],
        "regproc": ["now"],
        "regprocedure": ["abs(integer)"],
        "regrole": ["postgres"],
        "regtype": ["int4", "public.mood"],
    },
    "user_defined": {
        "mood": ["fine", "", 'it\'s "odd", this', "NULL"],
        "feeling": ["fine"],
        "place": ['(Oslo,"{1,2}",fine)', "(,,)", '("",{},"")'],
        "floatrange": ["[0.30000000000000004,1)"],
        "citext": ["MiXed", ""],
        "hstore": ['a=>1, "b c"=>NULL', ""],
        "ltree": ["top.a", ""],
        "cube": ["(1,2),(3,4)"],
        "isbn13": ["978-0-393-04002-9"],
    },
    "domains": {
        "price": ["0", "123456.78"],
        "small_price": ["99.99"],
        "numbers": ["{}", "[0:1]={1,NULL}", "{{1,2},{3,4}}"],
    },
}

#: These accept no input. A column can only get such a value from the catalog.
INTERNAL = [
    "pg_node_tree",
    "pg_ndistinct",
    "pg_dependencies",
    "pg_mcv_list",
    "pg_brin_bloom_summary",
    "pg_brin_minmax_multi_summary",
    "gtsvector",
]
