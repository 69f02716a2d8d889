# Generated from the chart by ../generate.py. Do not edit.
apiVersion: apps/v1
kind: Workload
metadata:
  name: hsds
spec:
  template:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: roster-state
    spec:
      terminationGracePeriodSeconds: 60
      initContainers:
      - name: roster
        volumeMounts:
        - name: roster-state
          mountPath: /var/lib/roster
        - name: roster-token
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        args:
        - run
        - --mode=lead
        - --drain-limit=13
        - --flush-limit=27
        - --hold-limit=40
        - --linger=5
        env:
        - name: ROSTER_TABLE
          value: hsds-table
      containers:
      - name: sn
        command:
        - python
        - -c
        - |
          """Start an HSDS node with roster's agent. Arguments: ROLE SETTINGS_JSON AGENT_PATH TIMEOUT_SECONDS."""

          import json
          import os
          import signal
          import sys
          import time
          from contextlib import suppress
          from importlib.resources import files
          from pathlib import Path


          def write_config(role: str, settings: dict[str, object]) -> None:
              """Merge `settings` into a copy of config.yml. HSDS would cast an override to its default's type."""
              import yaml

              # HSDS's own search order.
              directories = [os.environ["CONFIG_DIR"]] if "CONFIG_DIR" in os.environ else [".", "/config", "/etc/hsds"]
              paths = (Path(directory, name) for directory in directories for name in ("config.yml", "config.yaml"))
              config_path = next(filter(Path.is_file, paths), None)
              source = config_path or files("admin.config") / "config.yml"
              config = yaml.safe_load(source.read_text())
              if unknown_keys := sorted(settings.keys() - config.keys()):
                  sys.exit(f"HSDS has no setting named {', '.join(unknown_keys)}: see {source}")
              output_directory = Path(os.environ["GENERATED_CONFIG_DIR"], role)
              output_directory.mkdir(exist_ok=True)
              (output_directory / "config.yml").write_text(yaml.safe_dump(config | settings))
              override_path = Path(config_path.parent if config_path else directories[-1], "override.yml")
              if override_path.is_file():
                  os.environ.setdefault("CONFIG_OVERRIDE_PATH", str(override_path))
              os.environ["CONFIG_DIR"] = str(output_directory)


          def wait_for_agent(path: str, timeout: float) -> None:
              deadline = time.monotonic() + timeout
              while not os.access(path, os.R_OK):
                  if time.monotonic() > deadline:
                      sys.exit(
                          f"{path} is not readable after {timeout:g} s. The container `roster` writes it at startup: "
                          "check its log, and that its image is of the same release as these manifests."
                      )
                  time.sleep(0.02)


          role, settings_json, agent_path, timeout = sys.argv[1:]
          signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # PID 1 ignores a signal that has no handler.
          if settings := json.loads(settings_json):
              write_config(role, settings)
          if "root_dir" in settings:
              with suppress(OSError):  # The agent reports a missing bucket as a storage error.
                  Path(settings["root_dir"], settings["bucket_name"]).mkdir()
          wait_for_agent(agent_path, float(timeout))
          # exec removes the handler. A blocked signal stays pending until the agent has installed its own.
          signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
          os.execv(sys.executable, [sys.executable, agent_path, role])
        ports:
        - name: gate
          containerPort: 5101
        args:
        - sn
        - '{}'
        - /var/lib/roster/agent.pyz
        - '30'
        env:
        - name: NODE_TYPE
          value: sn
        - name: HEAD_PORT
          value: '5100'
        - name: SN_PORT
          value: '5101'
        - name: PYTHONUNBUFFERED
          value: '1'
        lifecycle:
          preStop: null
        volumeMounts:
        - name: roster-state
          mountPath: /var/lib/roster
          readOnly: true
      - name: dn
        command:
        - python
        - -c
        - |
          """Start an HSDS node with roster's agent. Arguments: ROLE SETTINGS_JSON AGENT_PATH TIMEOUT_SECONDS."""

          import json
          import os
          import signal
          import sys
          import time
          from contextlib import suppress
          from importlib.resources import files
          from pathlib import Path


          def write_config(role: str, settings: dict[str, object]) -> None:
              """Merge `settings` into a copy of config.yml. HSDS would cast an override to its default's type."""
              import yaml

              # HSDS's own search order.
              directories = [os.environ["CONFIG_DIR"]] if "CONFIG_DIR" in os.environ else [".", "/config", "/etc/hsds"]
              paths = (Path(directory, name) for directory in directories for name in ("config.yml", "config.yaml"))
              config_path = next(filter(Path.is_file, paths), None)
              source = config_path or files("admin.config") / "config.yml"
              config = yaml.safe_load(source.read_text())
              if unknown_keys := sorted(settings.keys() - config.keys()):
                  sys.exit(f"HSDS has no setting named {', '.join(unknown_keys)}: see {source}")
              output_directory = Path(os.environ["GENERATED_CONFIG_DIR"], role)
              output_directory.mkdir(exist_ok=True)
              (output_directory / "config.yml").write_text(yaml.safe_dump(config | settings))
              override_path = Path(config_path.parent if config_path else directories[-1], "override.yml")
              if override_path.is_file():
                  os.environ.setdefault("CONFIG_OVERRIDE_PATH", str(override_path))
              os.environ["CONFIG_DIR"] = str(output_directory)


          def wait_for_agent(path: str, timeout: float) -> None:
              deadline = time.monotonic() + timeout
              while not os.access(path, os.R_OK):
                  if time.monotonic() > deadline:
                      sys.exit(
                          f"{path} is not readable after {timeout:g} s. The container `roster` writes it at startup: "
                          "check its log, and that its image is of the same release as these manifests."
                      )
                  time.sleep(0.02)


          role, settings_json, agent_path, timeout = sys.argv[1:]
          signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # PID 1 ignores a signal that has no handler.
          if settings := json.loads(settings_json):
              write_config(role, settings)
          if "root_dir" in settings:
              with suppress(OSError):  # The agent reports a missing bucket as a storage error.
                  Path(settings["root_dir"], settings["bucket_name"]).mkdir()
          wait_for_agent(agent_path, float(timeout))
          # exec removes the handler. A blocked signal stays pending until the agent has installed its own.
          signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
          os.execv(sys.executable, [sys.executable, agent_path, role])
        ports:
        - name: dn
          containerPort: 6101
        args:
        - dn
        - '{}'
        - /var/lib/roster/agent.pyz
        - '30'
        env:
        - name: NODE_TYPE
          value: dn
        - name: HEAD_PORT
          value: '5100'
        - name: SN_PORT
          value: '5101'
        - name: PYTHONUNBUFFERED
          value: '1'
        lifecycle:
          preStop: null
        volumeMounts:
        - name: roster-state
          mountPath: /var/lib/roster
          readOnly: true
      volumes:
      - name: roster-state
        emptyDir: {}
