"""`tidemem serve`"""
