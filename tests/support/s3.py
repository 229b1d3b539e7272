"""moto's S3 on loopback, with one bucket. It counts what it is asked."""

import threading

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


class CountingS3:
    """Use as a context manager. `properties` are those of a catalog whose warehouse is in the bucket."""

    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        endpoint = f"http://127.0.0.1:{self._server.server_port}"
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        self.client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)
        self.bucket = f"lake{self._server.server_port}"
        self.properties = {
            "warehouse": f"s3://{self.bucket}/warehouse",
            "s3.endpoint": endpoint,
            "client.region": "us-east-1",
            "client.access-key-id": "dummy",
            "client.secret-access-key": "dummy",
        }
        self.reset()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.client.create_bucket(Bucket=self.bucket)
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def reset(self):
        self.requests = []
        """The method and the path of each."""
        self._sizes = []

    @property
    def bytes_sent(self):
        return sum(self._sizes)

    def _answer(self, environ, start_response):
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        body = b"".join(self._moto(environ, start_response))
        self._sizes.append(len(body))
        return [body]
