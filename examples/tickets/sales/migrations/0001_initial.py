from django.db import migrations, models

from inorder.producers import outbox


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.RunSQL([outbox.INSTALL_SQL], migrations.RunSQL.noop),
        migrations.CreateModel(
            name="Ticket",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("show", models.TextField()),
                ("seat", models.TextField()),
                ("price", models.DecimalField(decimal_places=2, max_digits=8)),
                ("sold_at", models.DateTimeField()),
                ("refunded", models.BooleanField(default=False)),
            ],
        ),
        migrations.AddConstraint(
            "Ticket",
            models.UniqueConstraint(
                fields=["show", "seat"], condition=models.Q(refunded=False), name="one_per_seat"
            ),
        ),
    )
