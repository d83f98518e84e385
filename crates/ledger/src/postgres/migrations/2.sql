-- Records now hold events that a reader of version 1 would skip, and then give a wrong status, so
-- this version number makes that reader refuse the database.

-- Signals that wait for the owner of a journal.
CREATE TABLE flowledger.inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    journal text NOT NULL,
    message bytea NOT NULL
);
