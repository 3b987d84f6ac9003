from django.db import models


class Order(models.Model):
    email = models.EmailField()
    product = models.CharField(max_length=100)
    placed_at = models.DateTimeField(auto_now_add=True)


class Sales(models.Model):
    product = models.CharField(max_length=100, primary_key=True)
    sold = models.IntegerField(default=0)
