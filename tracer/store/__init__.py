"""The store and its journal: the only place with SQL. Importing the package imports no SQLAlchemy."""
