from django.db import models


class Ticket(models.Model):
    show = models.TextField()
    seat = models.TextField()
    price = models.DecimalField(max_digits=8, decimal_places=2)
    sold_at = models.DateTimeField()
    refunded = models.BooleanField(default=False)

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["show", "seat"], condition=models.Q(refunded=False), name="one_per_seat"
            ),
        )
