"""A fit for people and other programs: the printed table, pictures, equations and the report."""
