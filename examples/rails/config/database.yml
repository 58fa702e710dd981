# Connects with the PG* environment variables.
development:
  adapter: postgresql
  database: <%= ENV.fetch('PGDATABASE') %>
test:
  adapter: postgresql
  database: <%= ENV.fetch('PGDATABASE') %>_test
