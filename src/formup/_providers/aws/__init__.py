"""The provider for AWS. Nothing else imports boto3.

Every resource is found by its tags and compared before it is changed, so any job can be repeated
from the top: after a crash, after a lost answer, with a lost state, and dry, to look for drift.
"""
