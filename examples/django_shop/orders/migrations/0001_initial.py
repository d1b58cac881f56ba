from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            name="Order",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("tenant", models.SlugField()),
                ("email", models.EmailField(max_length=254)),
                ("item", models.CharField(max_length=100)),
                ("has_receipt", models.BooleanField(default=False)),
            ],
        ),
    )
