"""TLS, SASL and the least rights in Kafka, on a real listener with an authorizer."""

import base64
import json
import secrets
import subprocess
import time
from dataclasses import replace

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from inorder.operations.migrate import migrate
from inorder.producers import Producer
from inorder.schemas import InorderError
from inorder.schemas.bundled import reservations
from inorder.stack.kafka import KafkaExtras
from tests.faults.kit import last_words, private_services
from tests.support import oracle
from tests.support.events import booking
from tests.support.pipeline import Pipeline, eventually, fresh_settings

pytestmark = pytest.mark.xdist_group("security")
PASSWORD = f"secret{secrets.token_hex(8)}"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
STREAMS = ("reservations", "friend-calls", "user-activity")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out certificate.pem "
        "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem"


@pytest.fixture(scope="module")
def services(tmp_path_factory, certificate):
    """On the secure listener, the user `root` may do anything, and `app` only what it is given."""
    jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
    modules = "org.apache.kafka.common.security"
    extras = KafkaExtras(
        listeners=["SASL_SSL"],
        properties={
            "ssl.keystore.type": "PEM",
            "ssl.keystore.key": certificate.with_name("key.pem").read_text(),
            "ssl.keystore.certificate.chain": certificate.read_text(),
            "sasl.enabled.mechanisms": ",".join(["PLAIN", "OAUTHBEARER", *SCRAM]),
            jaas("oauthbearer"): f"{modules}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";',
            jaas("plain"): f'{modules}.plain.PlainLoginModule required user_root="{PASSWORD}" '
            f'user_app="{PASSWORD}";',
            **{jaas(name.lower()): f"{modules}.scram.ScramLoginModule required;" for name in SCRAM},
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:root",
        },
        format_arguments=[f"--add-scram={s}=[name=root,password={PASSWORD}]" for s in SCRAM],
    )
    with private_services(tmp_path_factory.mktemp("secure"), kafka_extras=extras) as private:
        yield private


@pytest.fixture
def secure(services, certificate, tmp_path):
    """Gives pipelines that reach Kafka only through the secure listener."""

    def make(mechanism="PLAIN", user="root", **more):
        properties = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(certificate),
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": PASSWORD,
        } | {name.replace("_", "."): value for name, value in more.items()}
        kafka = services.brokers[0].addresses["SASL_SSL"]
        return Pipeline(
            fresh_settings(services, kafka=kafka, kafka_properties=properties), tmp_path
        )

    return make


def send_and_apply(pipeline):
    events = [booking(second, second % 3) for second in range(10)]
    with Producer(pipeline.settings) as producer:
        for event in events:
            producer.send(reservations, event)
    pipeline.wait()
    assert oracle.wrong_rows(pipeline, reservations=events) == {}


@pytest.mark.parametrize("mechanism", ["PLAIN", *SCRAM])
def test_every_client_signs_in_over_tls_and_other_properties_pass_through(secure, mechanism):
    pipeline = secure(mechanism, client_id="passed-through").migrate()
    admin, group = pipeline.admin(), pipeline.topic("sinks")
    with pipeline.running():
        send_and_apply(pipeline)
        (member,) = admin.describe_consumer_groups([group])[group].result().members
    assert member.client_id.startswith("passed-through")


def unsigned_token(_):
    """What the broker's validator for development accepts."""
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": "root", "iat": now, "exp": now + 600}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
    return ".".join([*encoded, ""]).replace("=", ""), now + 600


def no_token(_):
    raise RuntimeError("no credentials")


def test_every_client_signs_in_with_tokens_from_an_oauth_callback(secure, certificate):
    pipeline, trusting = secure(), {"ssl.ca.location": str(certificate)}
    pipeline.settings = replace(pipeline.settings, kafka_properties=trusting)
    for name, words in [("no_token", "no credentials"), ("absent", "cannot be imported")]:
        with pytest.raises(InorderError, match=words):
            migrate(replace(pipeline.settings, oauth_callback=f"{__name__}:{name}"))
    pipeline.settings = replace(pipeline.settings, oauth_callback=f"{__name__}:unsigned_token")
    with pipeline.migrate().running():
        send_and_apply(pipeline)


def test_the_least_rights_suffice_and_no_command_shows_a_secret(services, secure):
    pipeline = secure(user="app")
    owner = AdminClient({"bootstrap.servers": services.kafka})
    prefix = pipeline.topic(""), ResourcePatternType.PREFIXED
    rights = [
        AclBinding(kind, *prefix, "User:app", "*", operation, AclPermissionType.ALLOW)
        for kind, operation in [
            (ResourceType.TOPIC, AclOperation.READ),
            (ResourceType.TOPIC, AclOperation.WRITE),
            (ResourceType.GROUP, AclOperation.READ),
        ]
    ]
    with pytest.raises(InorderError, match="ACLs"):
        pipeline.migrate()
    for done in owner.create_acls(rights).values():
        done.result()

    def refusal():
        with pytest.raises(InorderError) as refused:
            pipeline.migrate()
        return str(refused.value)

    eventually(lambda: "may not create the topic" in refusal())
    names = [pipeline.topic(stream + end) for stream in STREAMS for end in ("", ".ordered")]
    for done in owner.create_topics([NewTopic(name, 2) for name in names]).values():
        done.result()
    eventually(lambda: set(names) <= owner.list_topics(timeout=30).topics.keys())

    pipeline.migrate()
    workers = [pipeline.spawn(kind) for kind in ("processor", "sink")]
    send_and_apply(pipeline)
    ended = [pipeline.cli("status", "--json"), pipeline.cli("audit", "--source")]
    assert [each.returncode for each in ended] == [0, 0], ended
    assert "grant DescribeConfigs" in ended[0].stdout
    shown = [each.stdout + each.stderr for each in ended] + [w.log.read_text() for w in workers]
    database_password = services.database.split(":")[2].split("@")[0]
    assert not [text for text in shown if PASSWORD in text or database_password in text]


def test_a_wrong_kafka_password_is_one_line_that_does_not_show_it(secure):
    pipeline, wrong = secure().migrate(), f"wrong{PASSWORD}"
    commands = ["migrate", "processor", "sink", "wait"]
    for code, line in last_words(pipeline, commands, INORDER_KAFKA_SASL_PASSWORD=wrong):
        assert code == 1
        assert "Invalid username or password" in line
        assert PASSWORD not in line


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sasl.mechanism": "SCRAM-SHA-512", "sasl.password": "x" + PASSWORD}, "credentials"),
        ({"ssl.ca.location": "probe"}, "certificate verify failed"),
        ({"security.protocol": "SASL_PLAINTEXT"}, "INORDER_KAFKA_SECURITY_PROTOCOL"),
        ({"sasl.pasword": PASSWORD}, "No such configuration property"),
        ({"sasl.jaas.config": f'Module required password="{PASSWORD}";'}, "JAAS"),
    ],
    ids=["scram", "untrusted certificate", "no tls", "misspelt", "java style"],
)
def test_a_wrong_setting_is_named_and_no_secret_shown(secure, monkeypatch, changes, words):
    if "security.protocol" in changes:  # the broker just hangs up, so only time tells
        monkeypatch.setattr("inorder.broker.clients.CONNECT_TIMEOUT_S", 1)
    settings = secure().settings
    with pytest.raises(InorderError, match=words) as refused:
        migrate(replace(settings, kafka_properties={**settings.kafka_properties, **changes}))
    assert PASSWORD not in str(refused.value)
