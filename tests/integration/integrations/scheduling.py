from fractor_django.models import WorkItem


def results(name):
    return [item.result for item in WorkItem.objects.filter(name=name).order_by("id")]
