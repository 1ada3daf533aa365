INSERT INTO visits (release) VALUES ('2') RETURNING 'release 2, visit ' || id;
