from django.db import migrations, models

from ..fields import SnowflakeField


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("id", SnowflakeField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("item", models.IntegerField()),
            ],
        ),
    )
