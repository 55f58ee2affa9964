"""Resources: contents, with the locks and counts that let many calls share them."""
