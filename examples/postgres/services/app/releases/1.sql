INSERT INTO visits (release) VALUES ('1') RETURNING 'release 1, visit ' || id;
