from django.db import models


class Counter(models.Model):
    name = models.TextField(primary_key=True)
    total = models.IntegerField()

    class Meta:
        db_table = "counter"
