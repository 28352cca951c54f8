"""`tidemem recommend`"""
