"""Loads rows by binary COPY, with pregenerated IDs. Connects with the PG* environment variables."""

import json

import psycopg

with psycopg.connect() as connection, connection.cursor() as cursor:
    cursor.execute("CREATE TABLE orders (id snowflake_serial PRIMARY KEY, item integer)")
    [(ids,)] = cursor.execute("SELECT snowflake_batch(%s)", [1000]).fetchall()
    orders = [(id, item) for item, id in enumerate(ids)]
    with cursor.copy("COPY orders (id, item) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int8", "int4"])
        for order in orders:
            copy.write_row(order)
print(json.dumps([{"id": str(id), "item": item} for id, item in orders]))
