import os
import secrets

from psycopg.conninfo import conninfo_to_dict

_database = conninfo_to_dict(os.environ["SHOP_DATABASE"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": _database,
    }
}
SECRET_KEY = secrets.token_hex()  # nothing here is signed
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
INSTALLED_APPS = ["sales"]
ROOT_URLCONF = "sales.views"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
