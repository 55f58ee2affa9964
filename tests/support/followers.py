"""A reader of a feed that keeps the rows in a dict."""


class Follower:
    def __init__(self):
        self.rows, self.cursor, self.resets = {}, None, 0

    def apply(self, change):
        if change.reset:
            self.rows, self.resets = {}, self.resets + 1
        for key in change.removed.tolist():
            self.rows.pop(key, None)
        self.rows.update(zip(change.keys.tolist(), change.values.tolist(), strict=True))
        self.cursor = change.cursor

    def catch_up(self, resource):
        for change in resource.changes(self.cursor, follow=False):
            self.apply(change)
        return self.rows


def following(resource):
    """A follower that has the resource's rows."""
    follower = Follower()
    follower.catch_up(resource)
    return follower


def rows_of(resource):
    exported = resource.export()
    if isinstance(exported, tuple):
        return dict(zip(exported[0].tolist(), exported[1].tolist(), strict=True))
    return dict(enumerate(exported.tolist()))
