"""Handlers of policy.*."""

from harness_protocol import policy as wire
from harnessd.api.context import Context
from harnessd.config.project import FILE_NAME
from harnessd.execution import environment
from harnessd.execution.environment import home_of
from harnessd.execution.sandbox import planning
from harnessd.execution.sandbox.policy import Access
from harnessd.policy.acts import AgentFolders, Operation
from harnessd.policy.decision import Policy, decide
from harnessd.registry.catalogs import Catalogs
from harnessd.runs.phases import agent_programs
from harnessd.runs.state import rules
from harnessd.store.transaction import Transaction
from harnessd.workflow import contract, freezing
from harnessd.workspace.walls import wall_for
from harnessd.workspace.workspaces import Workspaces


async def ls(context: Context, call: wire.ListRules) -> wire.Rules:
    """List the rules of config.toml, of harness.toml and of the database."""
    root, git_dir = await context.daemon.git_runner.locate(call.cwd)

    def configured() -> list[wire.Rule]:
        config = context.daemon.part(Catalogs).of(root, call.cwd).config()
        users = rules.list_configured(context.daemon.settings_file.current().policy, rules.USERS_FILE)
        return users + rules.list_configured(config.policy, FILE_NAME)

    stored = await context.daemon.store.read(lambda db: rules.list_stored(db, git_dir))
    return wire.Rules(rules=await context.daemon.interactive.run(configured) + stored)


async def import_rules(context: Context, call: wire.ImportRules) -> wire.Rules:
    """Store rules that come from a host's settings. A dry run lists those that would be new."""
    git_dir = (await context.daemon.git_runner.locate(call.cwd)).git_dir
    await context.daemon.interactive.run(lambda: rules.require_valid(call.rules))

    def import_rules(db: Transaction) -> wire.Rules:
        if not call.dry_run:
            return wire.Rules(rules=rules.add(db, git_dir, call.rules, "import"))
        known = {
            (stored.effect, stored.rule, stored.everywhere)
            for stored in rules.list_stored(db, git_dir)
            if stored.source == "import"
        }
        offered = dict.fromkeys((given.effect, given.rule, given.everywhere) for given in call.rules)
        new = [
            wire.Rule(effect=effect, rule=rule, source="import", everywhere=everywhere)
            for effect, rule, everywhere in offered
            if (effect, rule, everywhere) not in known
        ]
        return wire.Rules(rules=new)

    return await context.write_once(call, wire.Rules, import_rules)


async def remove(context: Context, call: wire.RemoveRules) -> wire.Rules:
    def remove_rules(db: Transaction) -> wire.Rules:
        return wire.Rules(rules=rules.remove(db, call.ids))

    return await context.write_once(call, wire.Rules, remove_rules)


async def check(context: Context, call: wire.CheckOperation) -> wire.Ruling:
    """Say what the policy would decide about one operation in a run, without performing it."""
    daemon = context.daemon
    checkout = await daemon.git_runner.locate(call.cwd, call.env)
    root = checkout.root
    stored = await daemon.store.read(lambda db: rules.list_stored(db, checkout.git_dir))
    runtime = await daemon.part(Workspaces).open_runtime("agents", call.env)

    def judge() -> wire.Ruling:
        env = environment.for_run(call.env, root)
        frozen = freezing.freeze(
            "", daemon.part(Catalogs).of(root, call.cwd), contract.Choices(agent=call.agent), env
        )
        config = frozen.config
        folders = AgentFolders(str(root.resolve()), str(home_of(call.env)))
        in_force = rules.in_force(
            daemon.settings_file.current().policy, frozen, stored, config.agent, folders.home
        )
        access = Access(hosts=config.hosts) | agent_programs.access_for(
            config.agents[config.agent], None, env
        )
        registries = []
        if planning.network_for(runtime, access) == "hosts":
            registries = daemon.part(Workspaces).find_registries(checkout, env, rules.approved_hosts(stored))
        is_yolo = (call.mode or config.mode) == "yolo"
        policy = Policy(in_force, is_yolo, call.detach, wall_for(runtime, access, registries))
        operation = Operation(call.action, (call.subject,))
        acts = rules.make_analyzer(config, folders).list_acts(operation)
        return rules.make_ruling(operation, decide(acts, policy), folders)

    return await daemon.interactive.run(judge)


HANDLERS = (ls, import_rules, remove, check)
