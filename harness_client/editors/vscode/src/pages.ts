// Read-only documents of plain text, which are forgotten when they close.
import * as vscode from "vscode";

const CLOSED = "This page is from an earlier session. Open it again from the Harness view.\n";

export interface Page {
  readonly text: string;
  dispose?(): void;
}

export class Pages<P extends Page> implements vscode.Disposable {
  private readonly pages = new Map<string, P>();
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  private readonly registered: vscode.Disposable;

  constructor(readonly scheme: string) {
    this.registered = vscode.Disposable.from(
      this.changed,
      vscode.workspace.registerTextDocumentContentProvider(scheme, {
        onDidChange: this.changed.event,
        provideTextDocumentContent: (uri) => this.at(uri)?.text ?? CLOSED,
      }),
      vscode.window.tabGroups.onDidChangeTabs(({ closed }) => {
        for (const { input } of closed) {
          if (input instanceof vscode.TabInputText && !tabsOf(input.uri).length) this.forget(input.uri);
        }
      }),
    );
  }

  /** The suffix selects our own language, so that no other extension interprets the text. */
  uri(name: string, version = ""): vscode.Uri {
    return vscode.Uri.from({ scheme: this.scheme, path: `/${name}.harness`, query: version });
  }

  at(uri: vscode.Uri | undefined): P | undefined {
    return uri && this.pages.get(uri.toString());
  }

  async show(uri: vscode.Uri, page: P): Promise<vscode.TextEditor> {
    this.forget(uri);
    this.pages.set(uri.toString(), page);
    this.update(uri);
    return vscode.window.showTextDocument(uri, { preview: false });
  }

  update(uri: vscode.Uri): void {
    this.changed.fire(uri);
  }

  async close(uri: vscode.Uri): Promise<void> {
    await vscode.window.tabGroups.close(tabsOf(uri));
  }

  dispose(): void {
    for (const page of this.pages.values()) page.dispose?.();
    this.registered.dispose();
  }

  private forget(uri: vscode.Uri): void {
    this.at(uri)?.dispose?.();
    this.pages.delete(uri.toString());
  }
}

function tabsOf(uri: vscode.Uri): vscode.Tab[] {
  return vscode.window.tabGroups.all
    .flatMap((group) => group.tabs)
    .filter(({ input }) => input instanceof vscode.TabInputText && input.uri.toString() === uri.toString());
}
