from wattpace.rack import Scenario, Tenants, simulate


def rack(workload="M4", servers=1000, **settings):
    return Scenario(tenants=[Tenants(workload=workload, servers=servers)], **settings)


def run(workload="M4", servers=1000, **settings):
    return simulate(rack(workload, servers, **settings))
