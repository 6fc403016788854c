"""A Django site on PostgreSQL. `bookshop.py HOST PAGE REQUESTS` serves itself that many requests for a page.

The page `lazy` fetches each book's author with a query of its own, and `joined` fetches them with the books.
"""

import sys
import threading
import urllib.request
from wsgiref.simple_server import WSGIRequestHandler, make_server

import django
from django.conf import settings

host, page, requests = sys.argv[1:]
database = {"ENGINE": "django.db.backends.postgresql", "HOST": host, "NAME": "postgres", "USER": "postgres"}
settings.configure(
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test", DATABASES={"default": {**database, "CONN_MAX_AGE": None}}
)
django.setup()

from django.core.wsgi import get_wsgi_application
from django.db import models
from django.http import JsonResponse
from django.urls import path


class Author(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"


class Book(models.Model):
    title = models.TextField()
    author = models.ForeignKey(Author, models.CASCADE)

    class Meta:
        app_label = "shop"


def list_books(request, books):
    rows = []
    for book in books.all():
        rows.append({"title": book.title, "author": book.author.name})  # The author
    return JsonResponse({"books": rows})


urlpatterns = [
    path("lazy", list_books, {"books": Book.objects}),
    path("joined", list_books, {"books": Book.objects.select_related("author")}),
]


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


server = make_server("127.0.0.1", 0, get_wsgi_application(), handler_class=QuietHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print("serving")
for _ in range(int(requests)):
    client.open(f"http://127.0.0.1:{server.server_port}/{page}").read()
