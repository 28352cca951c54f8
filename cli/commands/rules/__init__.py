"""`tidemem rules`"""
