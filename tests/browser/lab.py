"""A real JupyterLab on loopback, and a notebook in it that Chromium drives."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, nullcontext
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 90_000
expect.set_options(timeout=TIMEOUT_MS // 3)

# These parts of JupyterLab are disabled. Outputs don't use them, and they take a quarter of its start-up.
_UNUSED = """audio celltags completer console csvviewer debugger documentsearch extensionmanager fileeditor
help htmlviewer hub imageviewer inspector json launcher logconsole lsp markdownviewer mermaid metadataform pdf
pluginmanager running settingeditor terminal toc tooltip vega5 video workspaces"""
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_SESSION = "jupyterapp.shell.currentWidget.sessionContext"
_EXECUTE = """async (code) => {
  const future = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code });
  let text = "";
  future.onIOPub = ({ content }) => { if (content.name === "stdout") text += content.text; };
  const { content } = await future.done;
  if (content.status !== "ok") throw new Error(`${content.ename}: ${content.evalue}`);
  return text;
}"""
_KERNEL_IS_IDLE = """() => {
  const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
  return kernel?.connectionStatus === "connected" && kernel.status === "idle";
}"""
_SETTLED = """(root) => {
  const problem = root.querySelector(".pv-problem:not([hidden])")?.textContent ?? "";
  return (problem || root.matches("[data-profviz-painted][aria-busy=false]")) && { problem };
}"""


@contextmanager
def chromium(playwright=None):
    """A thread can start Playwright only once, so a caller that has done that passes it on."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with nullcontext(playwright) if playwright else sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path,
            ignore_default_args=["--hide-scrollbars"],
            args=[_LOOPBACK_ONLY, "--disable-gpu"],
        )
        try:
            yield browser
        finally:
            browser.close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def jupyter_lab(folder: Path):
    """Serve `folder`, with none of the user's Jupyter settings. Gives each notebook's URL."""
    port, token, home = free_port(), secrets.token_hex(8), folder / ".jupyter"
    names = (
        "JUPYTER_CONFIG",
        "JUPYTER_DATA",
        "JUPYTER_RUNTIME",
        "JUPYTERLAB_SETTINGS",
        "JUPYTERLAB_WORKSPACES",
    )
    folders = {f"{name}_DIR": str(home / name) for name in names} | {"IPYTHONDIR": str(home / "ipython")}
    plugins = "JUPYTERLAB_SETTINGS/@jupyterlab"
    disabled = {f"@jupyterlab/{name}-extension": True for name in _UNUSED.split()}
    for name, settings in {
        f"{plugins}/apputils-extension/notification.jupyterlab-settings": {"fetchNews": "false"},
        f"{plugins}/notebook-extension/tracker.jupyterlab-settings": {"windowingMode": "none"},
        "JUPYTER_CONFIG/labconfig/page_config.json": {"disabledExtensions": disabled},
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(settings))
    command = [
        *(
            sys.executable,
            "-m",
            "jupyterlab",
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            f"--port={port}",
        ),
        *("--ServerApp.port_retries=0", f"--IdentityProvider.token={token}"),
        *(
            "--LabApp.expose_app_in_browser=True",
            "--LabApp.news_url=None",
            "--LabApp.extension_manager=readonly",
        ),
        # Looking for language servers runs npm, which takes seconds.
        "--LanguageServerManager.autodetect=False",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    base = f"http://127.0.0.1:{port}"
    with serving(command, f"{base}/api/status?token={token}", folder, folders):
        yield lambda name: f"{base}/lab/workspaces/{Path(name).stem}/tree/{name}?token={token}"


@contextmanager
def serving(command, url, folder, variables):
    """Run a server in `folder`, and wait until `url` answers."""
    log = folder / ".server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, stdout=output, stderr=output
        )
    try:
        _wait_for(url, server, log)
        yield
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _wait_for(url, server, log):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return opener.open(url, timeout=5).close()
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"The server did not start:\n{log.read_text()}")


class Notebook:
    """An open notebook with a running kernel. Its first cell is the one that `show` runs."""

    def __init__(self, browser, folder, url_of, *, width=1000, height=1200, scale=1, setup="", cells=2):
        self.setup = f"import profviz as pv\n{setup}"
        name = f"test-{secrets.token_hex(4)}.ipynb"
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        cells = [nbformat.v4.new_code_cell() for _ in range(cells)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / name)
        self.path = folder / name
        self.page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
        self.page.set_default_timeout(TIMEOUT_MS)
        self.page.emulate_media(reduced_motion="reduce")
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.goto(url_of(name))
        self.wait_for_kernel()
        self.page.evaluate("jupyterapp.shell.collapseLeft()")
        self.run(self.setup)
        self.page.set_default_timeout(TIMEOUT_MS // 3)

    def ignore_errors(self, text):
        """Drop the page's errors so far that hold this text. Any other still fails the test."""
        self.errors[:] = [error for error in self.errors if text not in error]

    def wait_for_kernel(self):
        self.page.wait_for_function(_KERNEL_IS_IDLE, timeout=TIMEOUT_MS)

    def reload(self):
        self.page.reload(timeout=TIMEOUT_MS)
        self.wait_for_kernel()

    def restart_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.wait_for_kernel()
        self.run(self.setup)

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => void await jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def run(self, code):
        return self.page.evaluate(_EXECUTE, code)

    def value(self, expression):
        return json.loads(self.run(f"print(__import__('json').dumps({expression}, default=int))"))

    def wait_until(self, expression):
        deadline = time.monotonic() + TIMEOUT_MS / 3000
        while not self.value(f"bool({expression})"):
            assert time.monotonic() < deadline, expression

    def _write_cell(self, code, cell):
        self.page.evaluate(
            """([code, cell]) => {
              const notebook = jupyterapp.shell.currentWidget.content;
              notebook.activeCellIndex = cell;
              notebook.activeCell.model.sharedModel.setSource(code);
            }""",
            [code, cell],
        )

    def run_cell(self, code, cell=0):
        self._write_cell(code, cell)
        self.command("notebook:run-cell")
        return self.page.locator(".jp-CodeCell").nth(cell)

    def start_cell(self, code, cell=0):
        """Run a cell, and return once it has begun."""
        self._write_cell(f"print('begun', flush=True)\n{code}", cell)
        self.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
        expect(self.page.locator(".jp-CodeCell").nth(cell).locator(".jp-OutputArea")).to_have_text("begun")

    def interrupt(self):
        """Gives the status that the kernel had."""
        status = self.page.evaluate(f"{_SESSION}.session.kernel.status")
        self.page.evaluate(f"{_SESSION}.session.kernel.interrupt()")
        self.wait_for_kernel()
        return status

    def reopen_without_kernel(self):
        self.command("docmanager:save")
        self.page.evaluate(f"{_SESSION}.shutdown()")
        self.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
        expect(self.page.locator(".jp-CodeCell")).to_have_count(0)
        self.command("docmanager:open", path=self.path.name, kernelPreference={"shouldStart": False})

    def show(self, expression, cell=0):
        """Display a widget, which the kernel then knows as `view`."""
        return View(self.run_cell(f"view = {expression}\nview", cell).locator(".pv:not(.pv-below)")).settle()

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


class View:
    """One explorer on a page, used as a person would use it."""

    def __init__(self, root):
        self.root, self.page = root, root.page
        self.stage = root.locator(".pv-view:not([hidden])")
        self.canvas = self.stage.locator("canvas[tabindex='0']:not(.pv-sandwich *)")
        self.details, self.tooltip = root.locator(".pv-details"), root.locator(".pv-tooltip")
        self.focused = root.locator(":focus")
        self.matches, self.rows = root.locator(".pv-matches"), self.stage.locator(".pv-rows .pv-row")

    def settle(self):
        """Wait until the explorer has drawn and has nothing pending. Fails if it shows a problem."""
        # Asked in the page: Playwright's own `:has` and `:visible` walk all of JupyterLab's elements.
        root = self.root.element_handle()
        problem = self.page.wait_for_function(_SETTLED, arg=root).json_value()["problem"]
        root.dispose()
        assert not problem, problem
        return self

    def hold(self, **options):
        """Wait until every table has been prefetched from the kernel."""
        expect(self.root).to_have_attribute("data-profviz-held", "", **options)
        return self

    def address(self):
        """The URL fragment of a report, which is written once the view has stopped changing."""
        self.root.evaluate(
            """(root) => new Promise((resolve) => {
              root.dispatchEvent(new Event("pointerup"));
              setTimeout(resolve, 300);
            })"""
        )
        return self.page.evaluate("location.hash")

    def tab(self, title):
        self.root.locator("[role=tab]", has_text=title).click()
        return self.settle()

    def button(self, name):
        self.root.get_by_role("button", name=name).first.click()
        return self.settle()

    def choose(self, menu, option):
        self.stage.get_by_label(menu, exact=True).select_option(label=option)
        return self.settle()

    def search(self, text):
        self.root.locator("input[type=search]").fill(text)
        return self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()
        return self

    def tab_to(self, control):
        """Press Tab until a control has the focus, which must then show."""
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if control.evaluate("(control) => control === document.activeElement"):
                expect(control).to_have_css("outline-style", "solid")
                return self
        raise AssertionError(f"Tab does not reach {control}")

    def find(self, title, canvas=None, step_px=(24, 8)):
        """Sweep the pointer over the canvas until the tooltip has this title. Gives the place."""
        place = (canvas or self.canvas).evaluate(
            """(canvas, [title, [acrossPx, downPx]]) => {
              const box = canvas.getBoundingClientRect();
              const tip = canvas.closest(".pv").querySelector(".pv-tooltip");
              // Laying the tooltip out at every point would take most of a test's time.
              tip.style.display = "none";
              setTimeout(() => tip.style.removeProperty("display"));
              for (let y = 5; y < box.height; y += downPx) {
                for (let x = box.width - 12; x > 0; x -= acrossPx) {
                  const place = { clientX: box.x + x, clientY: box.y + y };
                  canvas.dispatchEvent(new PointerEvent("pointermove", place));
                  if (!tip.hidden && tip.firstChild.textContent === title) return { x, y };
                }
              }
            }""",
            [title, step_px],
        )
        assert place, f"nothing called {title} is drawn"
        return place

    def click(self, title, canvas=None, **options):
        (canvas or self.canvas).click(position=self.find(title, canvas), **options)
        return self.settle()

    def picture(self, canvas=None):
        """The canvas's pixels, once what is pending has been drawn."""
        return (canvas or self.canvas).evaluate(
            "async (canvas) => { await new Promise(requestAnimationFrame); return canvas.toDataURL(); }"
        )

    def screenshot(self, path):
        self.page.mouse.move(0, 0)
        self.root.screenshot(path=path)
