"""moto's server, with real OpenSSH hosts for its instances and faults on demand.

It must be made inside the hosts' network, which has no route out, and so must all that uses it.
Instances report their hosts' addresses, so moto's own are never seen.
"""

import base64
import functools
import io
import logging
import os
import shutil
import threading
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from rig import fleet
from tests.support.hosts import PORT

REGION = "us-east-1"
ACCOUNT = "123456789012"
ENV = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
_READS = ("Describe", "Get", "List", "GET", "HEAD")
_CLAIMS = "var/lib/formup-claims-0"


@functools.cache
def _session():
    """It keeps the services' models, which are slow to load."""
    import boto3

    return boto3.Session("test", "test", region_name=REGION)


def _copy_disk(source, target):
    """An image holds /srv, and all that formup keeps on a node."""
    for folder in ("srv", "root/.formup", _CLAIMS):
        if (source / folder).exists():
            shutil.copytree(
                source / folder, target / folder, True, _neither_file_nor_folder, dirs_exist_ok=True
            )


def _neither_file_nor_folder(folder, names):
    paths = {name: os.path.join(folder, name) for name in names}
    return [
        name for name, path in paths.items() if not (os.path.isfile(path) or os.path.isdir(path))
    ]


class Call:
    """One request to AWS, as a fault sees it. `forward()` gives moto's answer to it.

    Its `name` is like `ec2:CreateVpc`, or for S3 like `s3:PUT`.
    """

    def __init__(self, request, forward):
        self.service = request.headers["Authorization"].split("/")[3]
        self.body = request.get_data()
        self.query = set(request.args)
        self.params = dict(parse_qsl(self.body.decode(errors="replace")))
        target = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        self.action = target or self.params.get("Action") or request.method
        self.name = f"{self.service}:{self.action}"
        self.is_write = not self.action.startswith(_READS)
        self.forward = lambda: forward(self)

    def refusal(self, code, message="injected", status=400):
        """Return an error response, in the form that this service uses."""
        from werkzeug import Response

        error = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
        body = {
            "ec2": f"<Response><Errors>{error}</Errors></Response>",
            "s3": error,
            "acm": f'{{"__type": "{code}", "message": "{message}"}}',
        }.get(self.service, f"<ErrorResponse>{error}</ErrorResponse>")
        return Response(body, status)

    def answer(self, xml):
        """Return a successful response with this XML inside."""
        from werkzeug import Response

        inner = (
            xml if self.service == "ec2" else f"<{self.action}Result>{xml}</{self.action}Result>"
        )
        return Response(f"<{self.action}Response>{inner}</{self.action}Response>")

    def edited(self, edit):
        """Return moto's response, with its text passed through `edit`."""
        response = self.forward()
        response.set_data(edit(response.get_data(as_text=True)))
        return response


class Aws:
    """A fake AWS account, to which the project's commands are pointed."""

    def __init__(self, project, hosts):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            project.env.pop(name, None)
        os.environ |= {**ENV, "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
        from moto.core.base_backend import BackendDict
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
        from werkzeug import Request
        from werkzeug.serving import make_server

        BackendDict.reset()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.hosts = hosts
        self.calls = []  # formup's
        self.on = {}  # host names, by the id of a running instance
        self.consoles = {}
        self.prints_keys = self.boots = True
        self._faults = []
        self._lock = threading.RLock()
        self._disks = hosts.path / "images"
        fleet.stop(list(hosts.hosts.values()))
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, Request.application(self._serve), threaded=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{self._server.port}"
        project.in_process = False  # moto is in this process, and patches botocore.
        project.env |= {**ENV, "AWS_ENDPOINT_URL": url}
        hosts.configure_ssh(
            f"Host i-*\n Port {PORT}\n User root\n IdentityFile {hosts.path}/key\n"
            f" IdentitiesOnly yes\n UserKnownHostsFile {hosts.path}/known_hosts\n"
        )
        self.client = lambda service: _session().client(service, endpoint_url=url)
        self.ec2, self.scaling = self.client("ec2"), self.client("autoscaling")
        self.image = self.add_image("debian-12-amd64-20260101")

    def close(self):
        """Stop serving."""
        self._server.shutdown()
        self._server.server_close()

    def add_image(self, name):
        """Register a machine image, and return its id."""
        return self.ec2.register_image(Name=name)["ImageId"]

    def fault(self, name, handle, times=None):
        """Have `handle` see formup's calls of that name, and return a function that ends this.

        `handle` returns the answer, or None to let the call through. `times` limits its calls.
        """
        self._faults.append(fault := [name, handle, times])
        return lambda: self._faults.remove(fault)

    def refuse(self, name, code, message="injected", status=400, times=None):
        """Have formup's calls of that name fail. Return a function that ends this."""
        return self.fault(name, lambda call: call.refusal(code, message, status), times)

    def take_writes(self):
        """Return the names of the calls that write, and forget all calls so far."""
        writes, self.calls = [call.name for call in self.calls if call.is_write], []
        return writes

    def groups(self):
        """Return the Auto Scaling groups by name."""
        found = self.scaling.describe_auto_scaling_groups()["AutoScalingGroups"]
        return {group["AutoScalingGroupName"]: group for group in found}

    def members(self, group):
        """Return the ids of a group's instances."""
        return sorted(each["InstanceId"] for each in self.groups()[group]["Instances"])

    def leftovers(self):
        """Count, by kind, all that has a tag of formup's or, where moto lists no tags, exists."""
        ec2, own = self.ec2, {"Filters": [{"Name": "tag-key", "Values": ["formup:stack"]}]}
        elb, iam = self.client("elbv2"), self.client("iam")
        found = {
            "instances": list(self.on),
            "groups": list(self.groups()),
            "vpcs": ec2.describe_vpcs(**own)["Vpcs"],
            "subnets": ec2.describe_subnets(**own)["Subnets"],
            "gateways": ec2.describe_internet_gateways(**own)["InternetGateways"],
            "security groups": ec2.describe_security_groups(**own)["SecurityGroups"],
            "templates": ec2.describe_launch_templates()["LaunchTemplates"],
            "keys": ec2.describe_key_pairs()["KeyPairs"],
            "images": ec2.describe_images(Owners=["self"], **own)["Images"],
            "balancers": elb.describe_load_balancers()["LoadBalancers"],
            "target groups": elb.describe_target_groups()["TargetGroups"],
            "roles": iam.list_roles()["Roles"],
            "profiles": iam.list_instance_profiles()["InstanceProfiles"],
            "buckets": self.client("s3").list_buckets()["Buckets"],
            "certificates": self.client("acm").list_certificates()["CertificateSummaryList"],
        }
        return {kind: len(items) for kind, items in found.items() if items}

    def claims(self):
        """Return the states that the stack's resources name. One that names none gives ""."""
        ec2, s3, elb, iam, acm = map(self.client, ("ec2", "s3", "elbv2", "iam", "acm"))
        arns = [each["LoadBalancerArn"] for each in elb.describe_load_balancers()["LoadBalancers"]]
        arns += [each["TargetGroupArn"] for each in elb.describe_target_groups()["TargetGroups"]]
        launched = ec2.describe_instances(InstanceIds=list(self.on))["Reservations"]
        found = [
            *self.groups().values(),
            *(each for reservation in launched for each in reservation["Instances"]),
            *ec2.describe_vpcs()["Vpcs"],
            *ec2.describe_subnets()["Subnets"],
            *ec2.describe_internet_gateways()["InternetGateways"],
            *ec2.describe_security_groups()["SecurityGroups"],
            *ec2.describe_launch_templates()["LaunchTemplates"],
            *ec2.describe_key_pairs()["KeyPairs"],
            *ec2.describe_images(Owners=["self"])["Images"],
            *ec2.describe_snapshots()["Snapshots"],
            *elb.describe_tags(ResourceArns=arns)["TagDescriptions"],
            *(iam.list_role_tags(RoleName=each["RoleName"]) for each in iam.list_roles()["Roles"]),
            *iam.list_instance_profiles()["InstanceProfiles"],
            *(
                {"Tags": s3.get_bucket_tagging(Bucket=each["Name"])["TagSet"]}
                for each in s3.list_buckets()["Buckets"]
            ),
            *(
                acm.list_tags_for_certificate(CertificateArn=each["CertificateArn"])
                for each in acm.list_certificates()["CertificateSummaryList"]
            ),
        ]
        tags = ({tag["Key"]: tag["Value"] for tag in each.get("Tags", ())} for each in found)
        return {each.get("formup:state", "") for each in tags if "formup:stack" in each}

    def boot(self, instance):
        """Start the host behind an instance."""
        self.hosts.boot(self.on[instance])

    def _serve(self, request):
        def forward(call):
            from werkzeug import Response

            environ = request.environ | {
                "wsgi.input": io.BytesIO(call.body),
                "CONTENT_LENGTH": str(len(call.body)),
            }
            with self._lock:
                response = Response.from_app(self._moto, environ, buffered=True)
                if call.is_write:
                    self._follow(call, response.get_data(as_text=True))
            return response

        call = Call(request, forward)
        if "Credential=dummy/" not in request.headers["Authorization"]:
            return call.forward()
        self.calls.append(call)
        for fault in list(self._faults):
            if fault[0] in (call.name, "*") and fault[2] != 0:
                fault[2] = fault[2] and fault[2] - 1
                if response := fault[1](call):
                    return response
        if call.action == "GetConsoleOutput":
            text = self.consoles.get(call.params["InstanceId"], "") * self.prints_keys
            return call.answer(f"<output>{base64.b64encode(text.encode()).decode()}</output>")
        return call.forward()

    def _follow(self, call, answer):
        """Give hosts to new instances, and take them from dead ones."""
        from moto.ec2 import ec2_backends

        if call.action in ("CreateImage", "CopyImage") and "<imageId>" in answer:
            disk = self._disks / answer.split("<imageId>")[1].split("<")[0]
            source = self._disks / call.params.get("SourceImageId", "")
            if call.action == "CreateImage":
                source = self.hosts.file(self.on[call.params["InstanceId"]], "")
            _copy_disk(source, disk)
        if call.action == "DeleteNatGateway" and "<natGatewayId>" in answer:
            # EC2 frees the address of a deleted gateway, and moto does not.
            ec2 = ec2_backends[ACCOUNT][REGION]
            for address in ec2.nat_gateways[call.params["NatGatewayId"]].address_set:
                for held in ec2.address_by_allocation([address["allocationId"]]):
                    if held.association_id:
                        ec2.disassociate_address(association_id=held.association_id)
        for template in ec2_backends[ACCOUNT][REGION].launch_templates.values():
            template.tags = template.get_tags()  # moto would list those that it was made with.
        running = {
            instance.id: instance
            for instance in ec2_backends[ACCOUNT][REGION].all_instances()
            if instance.state == "running"
        }
        for name in self.on.keys() - running.keys():
            self.hosts.stop(self.on.pop(name))
        for name, instance in running.items():
            if name not in self.on:
                self._launch(instance)

    def _launch(self, instance):
        host = next(name for name in self.hosts.hosts if name not in self.on.values())
        self.on[instance.id] = host
        instance.nics[0].private_ip_address = self.hosts.hosts[host].address
        instance.nics[0].public_ip = None
        self.hosts.wipe(host)
        shutil.rmtree(self.hosts.file(host, _CLAIMS), ignore_errors=True)
        _copy_disk(self._disks / instance.image_id, self.hosts.file(host, ""))
        key = fleet.keygen(self.hosts.file(host, "etc/fleet/host_key"))
        mark = "SSH HOST KEY KEYS-----\r\n"
        self.consoles[instance.id] = f"-----BEGIN {mark}{key} root@host\r\n-----END {mark}"
        if self.boots:
            self.boot(instance.id)
            self.consoles[instance.id] += self._run_user_data(instance, host)

    def _run_user_data(self, instance, host):
        data = instance.user_data
        script = base64.b64decode(str(data or "")).decode()
        if not script.startswith("#!"):
            return ""
        script = script.replace("/dev/console", "/dev/null")  # A host has this machine's.
        (path := self.hosts.file(host, "var/tmp/user-data")).write_text(script)
        path.chmod(0o700)
        return self.hosts.sh(host, f"HOME=/root PATH={fleet.SYSTEM_PATH} /var/tmp/user-data")


def group(keys="", count=2, role="", top=""):
    """Return the head of a cluster file with one node group."""
    return (
        f"name: test\naws: {{region: {REGION}, {top}}}\nroles:\n  app:\n    {role}\n    nodes:\n"
        f"      aws: {{count: {count}, instance_type: m5.large, image: ami-12345678, {keys}}}\n"
    )
