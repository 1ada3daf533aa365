PRAGMA application_id = 1718449520;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE attempts (
        stack TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        run INTEGER NOT NULL,
        token TEXT NOT NULL,
        task TEXT NOT NULL,
        node TEXT NOT NULL,
        host TEXT NOT NULL,
        journal TEXT NOT NULL,
        action TEXT NOT NULL,
        spec TEXT NOT NULL,
        job BLOB,
        started REAL NOT NULL,
        ended REAL,
        status TEXT,
        changed INTEGER,
        exit_code INTEGER,
        message TEXT, waited BLOB,
        PRIMARY KEY (stack, attempt)
    ) WITHOUT ROWID;
INSERT INTO "attempts" VALUES('shop',1,1,'cfd90840-1-b02dd3ff','migrate','db1','db1','a0dfa5e41dea3125fa2e4dfdcefd5474','create','spec 33363bfb78a23fc2d92d525854b85d0681a22652',X'7B22686F6F6B223A22736372697074222C2261726773223A7B7D2C226F757470757473223A5B22726F7773225D2C2264656C6179223A302E307D',1.7985214710196015835e+09,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE blobs (
        stack TEXT NOT NULL,
        digest TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (stack, digest)
    );
INSERT INTO "blobs" VALUES('shop','96ca591a2eea93ea8cc1015e04473fc4853ac5eb',X'746F75636820737461727465640A74696D656F7574203130207368202D632022756E74696C2074657374202D6520676F3B20646F20736C65657020302E313B20646F6E65220A6563686F206D696772617465640A7072696E7466203432203E202224464F524D55505F4F5554505554532F726F7773220A');
INSERT INTO "blobs" VALUES('shop','spec 33363bfb78a23fc2d92d525854b85d0681a22652',X'7B227061727473223A7B22736372697074223A2239366361353931613265656139336561386363313031356530343437336663343835336163356562227D7D');
CREATE TABLE definitions (
        stack TEXT NOT NULL,
        run INTEGER NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (stack, run)
    );
CREATE TABLE deliveries (
        token TEXT PRIMARY KEY,
        stack TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        task TEXT NOT NULL,
        node TEXT NOT NULL,
        lasts INTEGER NOT NULL,
        since REAL NOT NULL,
        document BLOB NOT NULL,
        reply BLOB
    , fetcher TEXT);
CREATE TABLE enrolments (
        node TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        nonce TEXT NOT NULL
    );
CREATE TABLE entries (
        stack TEXT NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (stack, kind, name)
    );
INSERT INTO "entries" VALUES('shop','nodes','db1',X'7B226E6F6465223A7B226E616D65223A22646231222C2261646472657373223A223132372E302E302E31222C227472616E73706F7274223A226C6F63616C227D2C226D616368696E65223A7B226964223A22222C22686F6D65223A222F7372762F73686F702F2E666F726D75702F6C6F63616C222C22746F6B656E223A226130646661356534316465613331323566613265346466646365666435343734227D7D');
INSERT INTO "entries" VALUES('shop','tasks','migrate',X'7B2273746570223A302C2272616E6B223A302C2273636F7065223A2273656C656374696F6E227D');
INSERT INTO "entries" VALUES('shop','primaries','selection',X'2264623122');
CREATE TABLE events (
        event INTEGER PRIMARY KEY AUTOINCREMENT,
        stack TEXT NOT NULL,
        time REAL NOT NULL,
        resource TEXT NOT NULL,
        status TEXT NOT NULL,
        reason TEXT NOT NULL
    );
CREATE TABLE files (
        stack TEXT NOT NULL,
        sha256 TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (stack, sha256)
    );
CREATE TABLE logs (
        stack TEXT NOT NULL,
        attempt INTEGER NOT NULL,
        start INTEGER NOT NULL,
        stop INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (stack, attempt, start)
    );
CREATE TABLE runs (
        stack TEXT NOT NULL,
        run INTEGER NOT NULL,
        command TEXT NOT NULL,
        who TEXT NOT NULL,
        started REAL NOT NULL,
        ended REAL,
        summary BLOB, notes BLOB,
        PRIMARY KEY (stack, run)
    ) WITHOUT ROWID;
INSERT INTO "runs" VALUES('shop',1,'apply','root@controller',1.79852147085083436967e+09,NULL,NULL,X'7B22706C616E6E6564223A7B226D696772617465223A317D2C2270726F626C656D73223A5B5D2C226F7074696F6E73223A5B5D7D');
CREATE TABLE settings (
        name TEXT PRIMARY KEY,
        value TEXT NOT NULL
    );
CREATE TABLE signals (
        handle TEXT NOT NULL,
        id TEXT NOT NULL,
        status TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (handle, id)
    );
CREATE TABLE stacks (
        stack TEXT PRIMARY KEY,
        id TEXT NOT NULL,
        file TEXT NOT NULL,
        key_id TEXT
    );
INSERT INTO "stacks" VALUES('shop','cfd90840','../formup.yaml',NULL);
CREATE TABLE submissions (
        stack TEXT PRIMARY KEY,
        id TEXT NOT NULL,
        action TEXT NOT NULL,
        status TEXT NOT NULL,
        reason TEXT NOT NULL,
        created REAL NOT NULL,
        updated REAL,
        outline BLOB NOT NULL,
        request BLOB NOT NULL
    );
CREATE TABLE units (
        stack TEXT NOT NULL,
        task TEXT NOT NULL,
        node TEXT NOT NULL,
        status TEXT NOT NULL,
        action TEXT NOT NULL,
        spec TEXT NOT NULL,
        outputs BLOB,
        attempt INTEGER NOT NULL,
        succeeded INTEGER NOT NULL,
        changed INTEGER NOT NULL,
        PRIMARY KEY (stack, task, node)
    ) WITHOUT ROWID;
CREATE INDEX deliveries_by_node ON deliveries (node);
CREATE INDEX events_by_stack ON events (stack, event);
DELETE FROM "sqlite_sequence";
COMMIT;
