// Calls an endpoint with nothing but the JDK (11 or later): java Invoke.java URL [CSV_ROWS]

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;

public class Invoke {
    public static void main(String[] args) throws Exception {
        if (args.length == 0) {
            System.err.println("usage: java Invoke.java URL [CSV_ROWS]");
            System.exit(2);
        }
        String rows = args.length > 1 ? args[1] : "5.1,3.5,1.4,0.2\n6.7,3.0,5.2,2.3\n";
        HttpRequest request = HttpRequest.newBuilder(URI.create(args[0]))
                .header("Content-Type", "text/csv; charset=utf-8")
                .header("Accept", "application/json")
                .timeout(Duration.ofSeconds(60))
                .POST(HttpRequest.BodyPublishers.ofString(rows))
                .build();
        HttpResponse<String> reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        if (reply.statusCode() != 200) {
            System.err.println(reply.body());
            System.exit(1);
        }
        System.out.println(reply.body());
    }
}
