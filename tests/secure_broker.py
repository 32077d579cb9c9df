"""A second listener for the test broker: SASL over TLS, with ACLs enforced."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from local_kafka import free_port

PASSWORD = "CANARY-secret"


class Listener:
    def __init__(self, folder):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
        name = x509.Name.from_rfc4514_string("CN=test broker")
        loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        day, pem = datetime.timedelta(days=1), serialization.Encoding.PEM
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
            .add_extension(loopback, critical=False)
            .sign(key, hashes.SHA256())
            .public_bytes(pem)
        )
        secret = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.certificate, self.address = folder / "certificate.pem", f"127.0.0.1:{free_port()}"
        self.certificate.write_bytes(certificate)
        (store := folder / "store.pem").write_bytes(secret + certificate)
        listeners = f"PLAINTEXT://127.0.0.1:{{port}},SASL_SSL://{self.address}"
        prefix, modules = "listener.name.sasl_ssl", "org.apache.kafka.common.security"
        self.properties = f"""
listeners={listeners},CONTROLLER://127.0.0.1:{{controller_port}}
advertised.listeners={listeners}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location={store}
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
{prefix}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_ada="{PASSWORD}";
{prefix}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
"""
