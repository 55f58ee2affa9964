"""The handlers of the API's methods. They know no transport."""
