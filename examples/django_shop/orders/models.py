from django.db import models

from shop import tenants


class OfThisTenant(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(tenant=tenants.current.get())


class Order(models.Model):
    tenant = models.SlugField()
    email = models.EmailField()
    item = models.CharField(max_length=100)
    has_receipt = models.BooleanField(default=False)

    objects = OfThisTenant()
