"""The provider for AWS. Each kind of resource has one module in `resources`.

Every resource is found by its tags and compared before it is changed, so any job can be repeated
from the top: after a crash, after a lost answer, with a lost state, and dry, to look for drift.
Only `cloud` calls AWS, and it imports boto3 at the first call, so a file is checked without that.
"""
