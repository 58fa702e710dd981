from django.db import migrations, models

from ..fields import Js53Field, SnowflakeField

CREATE_EVENTS = """
    CREATE TABLE shop_event (id bigint PRIMARY KEY DEFAULT snowflake_next('js53'), item integer NOT NULL)
        PARTITION BY RANGE (id);
    SELECT snowflake_partition('shop_event', now(), now() + interval '3 months', '1 month')"""


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_initial"),)
    operations = (
        migrations.RunSQL(
            CREATE_EVENTS,
            reverse_sql="DROP TABLE shop_event",
            state_operations=[
                migrations.CreateModel(
                    "Event", [("id", Js53Field(primary_key=True, serialize=False)), ("item", models.IntegerField())]
                )
            ],
        ),
        migrations.CreateModel(
            "Tag",
            [
                ("id", SnowflakeField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("event", models.ForeignKey("shop.event", models.CASCADE)),
            ],
        ),
    )
