#!/usr/bin/python3
"""Gives an API its user and its endpoints in Keystone, and changes only what differs."""

import os

import openstack
from keystoneauth1.exceptions import Unauthorized

name, kind, url, password = (os.environ[key] for key in ("name", "type", "url", "password"))
cloud = openstack.connect("openstack")
keystone = cloud.identity

project = keystone.find_project("service") or keystone.create_project(name="service")
user = keystone.find_user(name) or keystone.create_user(name=name, password=password)
for role_name in ("admin", "service"):
    role = keystone.find_role(role_name) or keystone.create_role(name=role_name)
    keystone.assign_project_role_to_user(project, user, role)
try:
    cloud.connect_as(username=name, password=password, project_name="service").session.get_token()
except Unauthorized:
    keystone.update_user(user, password=password)  # This revokes the user's tokens.

service = keystone.find_service(name) or keystone.create_service(name=name, type=kind)
for interface in ("public", "internal"):
    where = {"service_id": service.id, "interface": interface}
    if endpoint := next(keystone.endpoints(**where), None):
        keystone.update_endpoint(endpoint, url=url)
    else:
        keystone.create_endpoint(url=url, region_id=cloud.config.region_name, **where)
