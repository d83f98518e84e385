-- One row for each journal. Every write to a journal first updates its row.
CREATE TABLE flowledger.streams (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    epoch bigint NOT NULL DEFAULT 0,
    tail bigint NOT NULL DEFAULT 0,
    -- A random number for each tenure; null when nobody owns the journal.
    owner bigint,
    host text,
    lease_until timestamptz
) WITH (fillfactor = 50);

-- No foreign key: it would look the stream up once for every record.
CREATE TABLE flowledger.records (
    stream bigint NOT NULL,
    seq bigint NOT NULL,
    crc integer NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (stream, seq)
);

-- Derived: the files of each journal's newest snapshot, named by their digests.
CREATE TABLE flowledger.snapshots (
    stream text PRIMARY KEY,
    seq bigint NOT NULL,
    paths text[] NOT NULL,
    digests text[] NOT NULL,
    sizes bigint[] NOT NULL
);

CREATE TABLE flowledger.snapshot_parts (
    stream text NOT NULL,
    digest text NOT NULL,
    start bigint NOT NULL,
    -- Of the newest snapshot that needs the file.
    seq bigint NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (stream, digest, start)
);
ALTER TABLE flowledger.snapshot_parts ALTER bytes SET STORAGE EXTERNAL;

CREATE VIEW flowledger.commits AS
SELECT name AS journal, seq, convert_from(body, 'UTF8')::json AS commit
FROM flowledger.records JOIN flowledger.streams ON id = stream;
