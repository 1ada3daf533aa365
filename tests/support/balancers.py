"""Gives moto's target groups the two habits of real ones that it lacks.

A target drains for a while after it is deregistered, and none is checked unless a listener sends to
its group.
"""

_LOOKS = 2  # for how many a target drains


class Balancers:
    """The balancers of a fake account. Each target's draining is noted in the file `record`."""

    def __init__(self, aws, record):
        self._elb = aws.client("elbv2")
        self._record = record
        self._draining = {}  # how many more looks, by the target group and the instance
        aws.fault("elasticloadbalancing:DeregisterTargets", self._deregister)
        aws.fault("elasticloadbalancing:DescribeTargetHealth", self._describe)

    def registered(self):
        """Return the instances that some target group sends to, or is still draining."""
        found = {name for _, name in self._draining}
        for group in self._elb.describe_target_groups()["TargetGroups"]:
            health = self._elb.describe_target_health(TargetGroupArn=group["TargetGroupArn"])
            found.update(each["Target"]["Id"] for each in health["TargetHealthDescriptions"])
        return sorted(found)

    def ports(self):
        """Return the nodes' port that each listener sends to."""
        groups = self._elb.describe_target_groups()["TargetGroups"]
        ports = {each["TargetGroupArn"]: each["Port"] for each in groups}
        return {port: ports[arn] for port, arn in self._listeners()}

    def _listeners(self):
        for balancer in self._elb.describe_load_balancers()["LoadBalancers"]:
            found = self._elb.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])
            for each in found["Listeners"]:
                yield each["Port"], each["DefaultActions"][0]["TargetGroupArn"]

    def _note(self, line):
        with self._record.open("a") as record:
            record.write(f"{line}\n")

    def _deregister(self, call):
        name = call.params["Targets.member.1.Id"]
        self._draining[call.params["TargetGroupArn"], name] = _LOOKS
        self._note(f"draining {name}")

    def _describe(self, call):
        """Leave the answer to later faults, and add to whatever they forward."""
        arn, forward, draining = call.params["TargetGroupArn"], call.forward, ""
        is_checked = any(arn == target for _, target in self._listeners())

        def answer():
            nonlocal draining
            response = forward()
            text = response.get_data(as_text=True)
            for key in [key for key in list(self._draining) if key[0] == arn]:
                self._draining[key] -= 1
                if self._draining[key] < 0 or key[1] in text:
                    del self._draining[key]
                    self._note(f"drained {key[1]}")
                else:
                    state = "<TargetHealth><State>draining</State></TargetHealth>"
                    draining += f"<member><Target><Id>{key[1]}</Id></Target>{state}</member>"
            opening, closing = "<TargetHealthDescriptions>", "</TargetHealthDescriptions>"
            text = text.replace("<TargetHealthDescriptions/>", opening + closing)
            text = text.replace(opening, opening + draining)
            response.set_data(text if is_checked else text.replace(">healthy<", ">unused<"))
            return response

        call.forward = answer
