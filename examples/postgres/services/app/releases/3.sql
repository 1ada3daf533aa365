-- The bad release: there is no such column.
INSERT INTO visits (version) VALUES ('3') RETURNING 'release 3, visit ' || id;
