size: of db
