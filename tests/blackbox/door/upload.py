"""Puts the folder acme in two of MinIO's buckets, of which anybody may read the second."""

import json
from pathlib import Path

import boto3  # type: ignore[import-not-found]

s3 = boto3.client("s3", endpoint_url="http://127.0.0.1:9000", region_name="us-east-1")
for bucket in ["acme", "public"]:
    s3.create_bucket(Bucket=bucket)
    s3.put_object(Bucket=bucket, Key="reference/by/")
    for path in filter(Path.is_file, Path("acme").rglob("*")):
        key = str(path.relative_to("acme"))
        s3.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())
statement = {
    "Effect": "Allow",
    "Principal": "*",
    "Action": ["s3:GetObject", "s3:ListBucket"],
    "Resource": ["arn:aws:s3:::public", "arn:aws:s3:::public/*"],
}
policy = {"Version": "2012-10-17", "Statement": [statement]}
s3.put_bucket_policy(Bucket="public", Policy=json.dumps(policy))
